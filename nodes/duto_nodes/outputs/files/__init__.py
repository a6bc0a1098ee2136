"""The file writer that the SFTP, SMB, GCS and S3 Outputs share. It delivers messages like this:

1. `paths` gives each message the stem of its file, which is the path without its unique part and extension.
2. The format turns each message into one line. `formats` has NDJSON and raw files, `tabular` has CSV and what it shares
   with `avro` and `parquet`. Columns and their `column_types` come from `schemas`, on which all copies agree.
3. `staging` keeps the lines on local disk until enough are waiting, or until a scheduled window ends.
4. The runtime seals the staged messages. `output` then renders one file for each stem and uploads it. A seal always
   gives the same names and bytes, so a retry finds the files that are already there.
"""
