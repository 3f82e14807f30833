"""Reading an mmengine config, and the edits that suit any config. Each edit changes it in place.

A *transform* is one entry of a data set's pipeline. A *toolbox* is mmdet or mmseg.
"""
