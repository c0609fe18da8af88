"""The one reader of JSON: `document` for questions about one body, `columns` for the records of many."""
