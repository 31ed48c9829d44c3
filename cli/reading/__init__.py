"""From a file to columns of numbers, dates or labels, with a refusal wherever there is doubt.

`formats` hands the bytes to a library's reader, and `header` finds the table in what it returns.
`numbers`, `dates` and `labels` read one column each, and `summary_rows` finds totals and means.
"""
