"""The reader for CSV and TSV files, including the headerless run files of MS MARCO and ColBERT.

Arrow parses the cells. The modules here deal with what it cannot know, because real files follow no one standard:

- `header` finds the delimiter and the header, which may be below a title.
- `headerless` guesses the columns of a file that has no header from the values in its first rows.
- `text_header` does the work of those two for a file of questions or documents.
- `quoting` tells a quoted cell from one that merely starts with a quote, and rewrites the text as standard CSV.
- `records` cuts the text into chunks of whole records. A record is one row, and can span several lines.
- `reader` is the entry point, and puts these steps together.
"""
