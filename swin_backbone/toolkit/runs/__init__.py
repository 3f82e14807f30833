"""What training needs beyond the model. Its modules import mmdet and mmseg only when used."""
