"""What is stored: Arrow schemas, the manifest, reasons and settings."""
