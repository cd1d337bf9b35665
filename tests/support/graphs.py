"""Small seeded graphs."""

import numpy as np

from gmh_jax.data.dataset import make_dataset


def generate_random_facts(num_entities, num_relations, fact_count, seed=0, hub=0):
    """Distinct named facts in random order. With `hub`, entity e0 has about that many more."""
    rng = np.random.default_rng(seed)
    heads = np.concatenate([rng.integers(num_entities, size=fact_count), np.zeros(hub, int)])
    rows = zip(
        heads, rng.integers(num_relations, size=len(heads)), rng.integers(num_entities, size=len(heads)), strict=True
    )
    facts = sorted({(f"e{h}", f"r{r}", f"e{t}") for h, r, t in rows if h != t or r == 0})
    return [facts[index] for index in rng.permutation(len(facts))]


def decode_facts(data, facts):
    return {(data.entities[h], data.relations[r], data.entities[t]) for h, r, t in facts}


def generate_random_dataset(num_entities, num_relations, fact_count, seed=0, hub=0, held_out=2):
    facts = generate_random_facts(num_entities, num_relations, fact_count, seed, hub)
    return make_dataset(facts[2 * held_out :], {"valid": facts[:held_out], "test": facts[held_out : 2 * held_out]})


def generate_marriage_splits(couple_count=30):
    """`spouse` is symmetric, and some of its facts are held out in person direction. `likes` is noise."""
    rng = np.random.default_rng(0)
    people = [f"{number:03}" for number in range(2 * couple_count)]
    pairs = list(zip(people[::2], people[1::2], strict=True))
    reversed_facts = [(b, "spouse", a) for a, b in pairs]
    noise = [(a, "likes", str(b)) for a in people for b in rng.choice(people, 2) if a != b]
    return {
        "train": [(a, "spouse", b) for a, b in pairs] + reversed_facts[12:] + noise,
        "valid": reversed_facts[:6],
        "test": reversed_facts[6:12],
    }


def generate_family_splits(prefix, ring_count=40, seed=0):
    """`grandparent` is `parent` twice, and some of its facts are held out. `knows` is noise within a ring.

    Parents form rings, so that an entity's own facts cannot tell whose grandparent it is.
    """
    rng, train, held_out = np.random.default_rng(seed), [], []
    for ring in range(ring_count):
        people = [f"{prefix}{ring}.{number}" for number in range(6)]
        train += [(child, "parent", parent) for child, parent in zip(people, people[1:] + people[:1], strict=True)]
        train += [
            (person, "knows", str(other)) for person in people for other in rng.choice(people, 2) if person != other
        ]
        (held_out if ring < 16 else train).append((people[0], "grandparent", people[2]))
    return {"train": train, "valid": held_out[:8], "test": held_out[8:]}


def generate_club_facts(people=120, club_count=40):
    """(known, missing). People train at their club's ground, and a tenth of that is missing. `owns` is noise."""
    rng = np.random.default_rng(0)
    facts = [(f"club{number}", "based_at", f"ground{number}") for number in range(club_count)]
    facts += [(f"p{number}", "member_of", f"club{number % club_count}") for number in range(people)]
    facts += [(f"p{number}", "owns", f"bike{rng.integers(40)}") for number in range(people)]
    implied = [(f"p{number}", "trains_at", f"ground{number % club_count}") for number in range(people)]
    return facts + implied[people // 10 :], implied[: people // 10]


def generate_mirrored_facts(inverse="r", mirrored_fraction=1.0, num_entities=200, num_pairs=400):
    """Random facts of `r`, then the reverse of `mirrored_fraction` of them under the relation `inverse`."""
    pairs = sorted({tuple(sorted((head, tail))) for head, _, tail in generate_random_facts(num_entities, 1, num_pairs)})
    pairs = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs)) if len(set(pairs[index])) == 2]
    mirrors = [(tail, inverse, head) for head, tail in pairs[: int(mirrored_fraction * len(pairs))]]
    return [(head, "r", tail) for head, tail in pairs] + mirrors


def generate_long_rule_facts(rule_length, num_rule_facts, num_clubs=40, club_size=10):
    """`rule` is a chain of `rule_length` relations. `clubmate` is two hops, far larger, and shortens distances."""
    rng, num_people = np.random.default_rng(0), num_clubs * club_size
    facts = [(f"n0.{index}", "member_of", f"club{index % num_clubs}") for index in range(num_people)]
    facts += [
        (f"n0.{index}", "clubmate", f"n0.{other}")
        for index in range(num_people)
        for other in range(index % num_clubs, num_people, num_clubs)
        if index != other
    ]
    ends = np.arange(num_people)
    for level in range(rule_length):
        parents = rng.integers(num_people // 4 // (level + 1), size=ends.max() + 1)
        facts += [(f"n{level}.{child}", f"step{level}", f"n{level + 1}.{parents[child]}") for child in np.unique(ends)]
        ends = parents[ends]
    return facts + [(f"n0.{index}", "rule", f"n{rule_length}.{ends[index]}") for index in range(num_rule_facts)]


def write_drug_files(directory, count=30):
    """Writes a small property graph in the layout of Hetionet's files, and returns the facts that it lacks.

    A compound treats the disease whose gene it binds. `resembles` is symmetric, and links the compounds of one gene.
    """
    nodes = [(f"Compound::{index}", f"drug {index}", "Compound") for index in range(3 * count + 1)]
    nodes += [
        (f"{kind}::{index}", f"{kind.lower()} {index}", kind) for kind in ("Gene", "Disease") for index in range(count)
    ]
    compounds = [(f"Compound::{index}", index % count) for index in range(3 * count)]
    edges = [(name, "binds", f"Gene::{number}", f"PMID:{number}") for name, number in compounds]
    edges += [(f"Disease::{index}", "associates", f"Gene::{index}", "") for index in range(count)]
    edges += [
        (a, "resembles", b, "") for a, first in compounds for b, second in compounds if first == second and a != b
    ]
    treatments = [(name, f"Disease::{number}") for name, number in compounds]
    tables = {
        "nodes.tsv": [("id", "name", "kind"), *nodes],
        "edges.tsv": [("source", "metaedge", "target", "citation"), *edges],
        "treats.tsv": [("compound_id", "disease_id"), *treatments[6:]],
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        (directory / name).write_text("".join("\t".join(row) + "\n" for row in rows))
    return [(head, "treats", tail) for head, tail in treatments[:6]]
