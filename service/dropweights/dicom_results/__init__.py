"""A prediction as DICOM objects for the source's study: an SR, SEGs and a Secondary Capture."""
