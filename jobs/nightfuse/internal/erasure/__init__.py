"""Remove a document's text, or a user's question, from every file of the store.

A block only hides a document. An *erasure* also rewrites or deletes each file that holds its text, and cannot be
undone. It is first added to the erasure list, which keeps the text out of later runs. A *sweep* then goes through the
*places* where a text can be.

- `erasure_list` is the erasure list, and recognises the documents and queries on it.
- `requests` and `query_requests` turn what a user has typed into entries for that list.
- `receipt` is what the user gets back.
- `places` lists the places and runs a sweep. `sweep` has what the places share.
- `texts`, `queries`, `quotes`, `caches`, `misses` and `delta_log` hold the function for each place.
- `redaction` finds quotations.
- `runs` erases what a run has stored without knowing of an erasure.

To cover a new kind of file, write a function that takes a `Sweep` and yields a `Change` for whatever still holds
something erased. Then add it to `places.PLACES`. The preview, the receipt and the final check need nothing more.

This file imports nothing, because the jobs import `erasure_list`, while the other modules import the jobs.
"""
