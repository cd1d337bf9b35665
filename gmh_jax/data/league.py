"""A seeded, synthetic sports-league graph modelled on Figure 1 of the GMH paper. Every name is generated."""

import itertools
import string
from typing import NamedTuple

import numpy as np

from gmh_jax.data.triples import Triple

_COLOURS = ("Amber", "Azure", "Coral", "Ivory", "Jade", "Scarlet")
_ANIMALS = ("Badgers", "Falcons", "Lynxes", "Otters")
_PLAYERS_PER_TEAM = 4
_TEAMS_PER_LEAGUE = 2


class League(NamedTuple):
    """Disjoint lists of (head, relation, tail) names. The field names are the file names of a directory of splits.

    Attributes:
      graph: the edges: `plays_for`, `competes_in` and the distractor relations.
      train: about 70% of the `teammate` and `opponent` facts, as training queries.
      valid: a further 10% of them.
      test: the remaining 20%.
    """

    graph: list[Triple]
    train: list[Triple]
    valid: list[Triple]
    test: list[Triple]


def generate_league(seed: int = 0) -> League:
    """Generates 96 players in 24 teams and 12 leagues, with two planted rules and three distractor relations.

    `teammate` takes two hops: `plays_for` and its inverse. `opponent` takes four: `plays_for`, `competes_in` and
    their inverses. `born_in`, `represented_by` and `sponsored_by` are random. The facts of the two rules are queries
    but not edges, so they create no shorter paths.

    Args:
      seed: seeds the teams, the distractors and the split.

    Returns:
      The splits, for `make_dataset(league.train, {"valid": league.valid, "test": league.test}, league.graph)`.
    """
    rng = np.random.default_rng(seed)
    teams = [f"{colour} {animal}" for colour in _COLOURS for animal in _ANIMALS]
    league_by_team = {
        str(team): f"League {string.ascii_uppercase[index // _TEAMS_PER_LEAGUE]}"
        for index, team in enumerate(rng.permutation(teams))
    }
    player_teams = rng.permutation(np.repeat(teams, _PLAYERS_PER_TEAM))
    team_by_player = {f"Player {number:02}": str(team) for number, team in enumerate(player_teams, start=1)}
    players = list(team_by_player)

    graph = [(player, "plays_for", team) for player, team in team_by_player.items()]
    graph += [(team, "competes_in", league_by_team[team]) for team in teams]
    distractors = (
        (players, "born_in", "Town", 30),
        (players, "represented_by", "Agency", 30),
        (teams, "sponsored_by", "Sponsor", 8),
    )
    for heads, relation, tail_type, tail_count in distractors:
        graph += [(head, relation, f"{tail_type} {rng.integers(1, tail_count + 1)}") for head in heads]

    rule_facts = [
        (head, "teammate" if team_by_player[head] == team_by_player[tail] else "opponent", tail)
        for head, tail in itertools.permutations(players, 2)
        if league_by_team[team_by_player[head]] == league_by_team[team_by_player[tail]]
    ]
    rule_facts = [rule_facts[index] for index in rng.permutation(len(rule_facts))]
    valid_end = len(rule_facts) // 10
    test_end = 3 * valid_end
    return League(graph, train=rule_facts[test_end:], valid=rule_facts[:valid_end], test=rule_facts[valid_end:test_end])
