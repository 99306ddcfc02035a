"""From a NIfTI file to a NIfTI file: the tissues of nilearn's MNI152 template."""

import nibabel
from common import options
from nilearn import datasets, image

import pymc_potts as pp

args = options(__doc__)
scan = nibabel.load(datasets.MNI152_FILE_PATH)
scan = scan.slicer[::8, ::8, ::8] if args.small else scan
fit = pp.fit_em(scan, 3, mask=image.math_img("scan > 0", scan=scan), random_seed=0)
target = args.output / "tissues.nii.gz"
pp.to_nifti(fit, scan).to_filename(target)
print(f"Saved {target}, with {fit.volumes.round()} voxels in each class")
