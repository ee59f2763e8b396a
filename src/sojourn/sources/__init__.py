"""Reading users' files as clean events, with every row accounted for.

`plan_input` lists a table's files (`listing`), previews each (`formats`), decides how times are
written (`conventions`) and divides the files into splits. `read_split` then reads one split as
`Rows`, and cleans them into `Events`. Throughout, `source` is the job's section for the table.

To add a file format:

1. Write a module like `columnar`, with a `rows.Reader` and a function that returns a
   `rows.Preview`.
2. Enter that function in `formats._BINARY_FORMATS` under the file's first bytes. A text format is
   chosen in `formats._preview_text` instead.

To add an origin that is not a file, as `memory` and `postgres` do:

1. Write a function that copies its rows to one Arrow file with `storage.batches.write_batches`.
2. Add the keys that select it to `core.sections.Table`, with defaults, and to its `_one_origin`.
3. Call it in `pipelines.summarize._as_files`, which points the table's `path` at the copy.
"""

from sojourn.sources.events import Events
from sojourn.sources.listing import InputFile
from sojourn.sources.plan import Plan, Split, plan_input, read_split

__all__ = ["Events", "InputFile", "Plan", "Split", "plan_input", "read_split"]
