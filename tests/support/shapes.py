"""Generate dumps with random formats, nesting and column names, together with the read options that fit them."""

import json
import random
from dataclasses import dataclass

from tests.support import formats


@dataclass
class Saved:
    """A generated dump of one file.

    Attributes:
        run: The lists that the file holds, as `{query: {doc: rank}}`.
        name: The file's name.
        content: The file's bytes.
        facts: The correct value of each read option that an error might suggest, such as `columns.doc_id`.
    """

    run: dict
    name: str
    content: bytes
    facts: dict


def random_shape(seed):
    chance = random.Random(seed)
    pick, sometimes = chance.choice, lambda: chance.random() < 0.25
    as_id = pick([int, "doc-{}".format])
    lists = {f"q{n}": [as_id(doc) for doc in chance.sample(range(10, 400, 13), 8)] for n in range(chance.randint(4, 7))}
    nesting = pick(["flat", "flat", "structs", "wrapped", "parallel", "map"])
    ending = pick({"flat": ["csv", "tsv", *_NESTED], "map": ["jsonl", "json"]}.get(nesting, _NESTED))
    has_rank = nesting != "map" and chance.random() < 0.4
    has_score = nesting == "map" or not sometimes() or (nesting == "flat" and not has_rank)
    is_shuffled = (has_rank or has_score) and sometimes()
    direction = pick(["similarity", "distance"])
    # With neither ranks nor order, only the name can tell the direction.
    is_honest = is_shuffled and not has_rank
    if is_honest and (nesting == "map" or ending == "tsv"):
        direction = "similarity"
    query = pick(["query_id", "qid", "Query ID", "topic", "frage"])
    doc, rank = pick(["doc_id", "id", "docno", "pid", "sku"]), pick(["rank", "position"])
    score = direction if is_honest else pick(["score", "similarity", "distance"])
    is_flat_or_structs = nesting in ("flat", "structs", "wrapped")
    has_serial = doc != "id" and is_flat_or_structs and sometimes()
    methods = ["dense", "sparse"] if sometimes() else [None]
    first_rank, has_floats = pick([0, 1]), as_id is int and nesting != "map" and sometimes()
    has_text = is_flat_or_structs and sometimes()

    records, serial = [], iter(range(1, 1000))
    for method in methods:
        for query_id, doc_ids in lists.items():
            ranked = list(enumerate(doc_ids[::-1] if method == "sparse" else doc_ids))
            if is_shuffled:
                chance.shuffle(ranked)
            hits = [
                {
                    **({"id": next(serial)} if has_serial else {}),
                    doc: float(doc_id) if has_floats else doc_id,
                    **({rank: place + first_rank} if has_rank else {}),
                    **(
                        {score: 0.95 - place / 10 if direction == "similarity" else 0.15 + place / 10}
                        if has_score
                        else {}
                    ),
                    **({"text": f"about {doc_id}, and more"} if has_text else {}),
                }
                for place, doc_id in ranked
            ]
            records += _nested({query: query_id} | ({"method": method} if method else {}), hits, nesting, doc, score)

    prefix = {"structs": "hits.", "wrapped": "response.hits."}.get(nesting, "")
    columns = {"query_id": query, "doc_id": prefix + doc, "rank": prefix + rank, "score": prefix + score}
    if nesting == "parallel":
        columns = {role: name + "s" * (role != "query_id") for role, name in columns.items()}
    columns = {role: name for role, name in columns.items() if {"rank": has_rank, "score": has_score}.get(role, True)}
    content = _write(records, ending)
    if ending == "tsv":
        columns = {role: str(list(records[0]).index(name) + 1) for role, name in columns.items()}
    facts = {f"columns.{role}": name for role, name in columns.items()} | {
        "scores": direction,
        "order": "rank" if has_rank or not (is_shuffled or nesting in ("flat", "map")) else "score",
        "float_ids": "whole",
        "where.method" if ending != "tsv" else "where.2": "dense",
    }
    run = {query_id: {str(doc): rank for rank, doc in enumerate(docs, 1)} for query_id, docs in lists.items()}
    return Saved(run, f"dump.{ending}", content, facts)


_NESTED = ["jsonl", "json", "parquet", "feather", "orc"]


def _nested(head, hits, nesting, doc, score):
    if nesting == "flat":
        return [head | hit for hit in hits]
    if nesting == "parallel":
        return [head | {f"{name}s": [hit[name] for hit in hits] for name in hits[0]}]
    if nesting == "map":
        return [head | {"hits": {hit[doc]: hit[score] for hit in hits}}]
    return [head | ({"hits": hits} if nesting == "structs" else {"response": {"took": 3, "hits": hits}})]


def _write(records, ending):
    if ending in ("csv", "tsv"):
        rows = [list(record.values()) for record in records]
        return formats.delimited([list(records[0]), *rows]) if ending == "csv" else formats.delimited(rows, "\t")
    return json.dumps(records).encode() if ending == "json" else getattr(formats, ending)(records)
