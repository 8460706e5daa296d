"""Audit logs and later labels: does the certificate still hold?"""
