from oracle import stripes
from scenes import table_value

import pymc_potts as pp


def test_long_jobs_show_progress(capsys, monkeypatch, table_folder):
    monkeypatch.setattr("pymc_potts.progress.QUIET_SECONDS", 0)
    table_value()
    pp.fit_em(stripes()[1], 3)
    shown = capsys.readouterr().err
    assert "Tabulating log Z" in shown
    assert "Fitting auto" in shown
