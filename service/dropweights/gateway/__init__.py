"""The DICOM node: it receives series, answers them, and sends the results back."""
