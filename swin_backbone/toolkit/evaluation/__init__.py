"""How good a model is: its metrics, its best score threshold, and its mistakes.

A *score* is a detector's confidence in one object. A *metric* is a measure such as mAP or mIoU.
"""
