"""Files of records, whatever the records are about."""
