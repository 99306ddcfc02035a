"""``hidden_potts_model``. The sampler knows it only by the record on its Potts variable."""
