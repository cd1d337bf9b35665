"""Sample facts, and helpers that write and read them as tables."""

import csv
import io

import gmh_jax as gmh
from tests.support.graphs import decode_facts, generate_random_facts

FACTS = generate_random_facts(30, 3, 120)
AWKWARD_FACTS = [
    ("007", "knows", "NA"),
    ("Smith, Jo", "knows", 'Zoë "Z" Li'),
    ("東京", "is near", "a;b"),
    ("NA", "knows", "1.50"),
    ("null", "is near", "007"),
]
HEADER = ("head", "relation", "tail")


def format_csv(rows, delimiter=",", lineterminator="\n", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator=lineterminator, **options).writerows(rows)
    return buffer.getvalue()


def write_file(path, content):
    """Writes bytes, or a string as UTF-8 without newline translation."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_rows(path, rows, delimiter=","):
    """Writes the rows without quoting."""
    return write_file(path, "".join(delimiter.join(map(str, row)) + "\n" for row in rows))


def format_facts(header, template, facts=FACTS):
    """Returns CSV rows. `template` may use {h}, {r}, {t} and the row index {i}."""
    rows = [template.format(h=h, r=r, t=t, i=i).split(",") for i, (h, r, t) in enumerate(facts)]
    return [header.split(","), *rows] if header else rows


def load_facts(source, **options):
    data = gmh.load_dataset(source, **options)
    return decode_facts(data, data.unsplit.known)


def write_and_load(path, content, **options):
    return load_facts(write_file(path, content), **options)
