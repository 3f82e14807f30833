"""Installing and checking the OpenMMLab packages around the backbone."""
