"""Reference implementation of flow with an encoder and no budgets: float64 NumPy, with loops over the edges."""

import jax
import numpy as np
from scipy.special import expit as sigmoid


def normalise_rms(vectors):
    return vectors / np.sqrt((vectors**2).mean(-1, keepdims=True) + 0.01)


def normalise_length(vectors):
    return vectors / np.sqrt((vectors**2).sum(-1, keepdims=True) + 1e-3)


def encode_relations(params, statistics, head_counts, relation):
    """Returns [relations, dim]. Relations that `statistics` does not list as related have zero inputs."""
    inputs = np.zeros((len(head_counts), len(params["input"])))
    for other, pair_features in zip(statistics.related[relation], statistics.pair_features[relation], strict=True):
        if other < len(inputs):
            head_features = [np.log1p(head_counts[other]) / 2, head_counts[other] > 0, 1]
            inputs[other] = np.r_[2 * pair_features, statistics.features[other], head_features]
    query_inputs = np.r_[inputs[relation], inputs[(relation + len(inputs) // 2) % len(inputs)]]
    hidden = inputs @ params["input"] + query_inputs @ params["query_input"] + params["bias"]
    gelu = hidden * (1 + np.tanh(np.sqrt(2 / np.pi) * (hidden + 0.044715 * hidden**3))) / 2
    return normalise_rms(gelu @ params["output"])


def describe_entities(statistics, group_size, basis, head, relation):
    num_entities, num_relations = group_size.shape
    degree, incoming = group_size.sum(1), group_size[:, (relation + num_relations // 2) % num_relations]
    profile = normalise_length(np.log1p(group_size) @ basis)
    is_related = statistics.related[relation] < num_relations
    overlaps = statistics.pair_features[relation, is_related, 4].astype(float) ** 2
    return np.column_stack(
        [
            *(np.log1p(count) / 2 for count in (degree, incoming, group_size[:, relation])),
            incoming > 0,
            np.arange(num_entities) == head,
            np.ones(num_entities),
            profile @ profile[head],
            profile @ normalise_length(overlaps @ basis[statistics.related[relation, is_related]]),
            3 * np.sqrt(incoming / statistics.fact_count[relation]),
            np.sqrt(incoming / (degree + 1)),
        ]
    )


def pool_types(type_vectors, sizes):
    if not sizes.any():
        return np.zeros(2 * type_vectors.shape[1])
    relations = np.flatnonzero(sizes)[np.arange(12) * np.count_nonzero(sizes) // 12]
    weight = np.log1p(sizes[relations])
    return np.r_[weight @ type_vectors[relations] / (weight.sum() + 1), type_vectors[relations].max(0)]


def describe_votes(adjacency, key_weights, head, relation):
    """Returns [entities, 12]: the features of the votes by shared answers, and then by all shared edges."""
    columns, answers = [], adjacency[:, relation].astype(float)
    for weights in (np.eye(len(key_weights))[relation], key_weights):
        key_weight = adjacency[head] * weights[:, None] / np.sqrt(adjacency.sum(0) + 1)
        overlap = np.einsum("nre,re->n", adjacency, key_weight) / (key_weight.sum() + 1e-6)
        size = adjacency[:, weights > 0].sum((1, 2)) + 1
        similarity = np.minimum(overlap * np.sqrt(size[head] / size), 1) * answers.any(1)
        similarity[head] = 0
        best = similarity.max()
        square, sixth = ((similarity / (best + 1e-6)) ** power for power in (2, 6))
        fractions = [power @ answers / (power.sum() + 1e-12) for power in (square, sixth)]
        columns += [np.log1p(100 * fraction) / 3 for fraction in fractions]
        columns += [2 * fractions[1], 2 * best * (sixth @ answers + 1e-12) ** (1 / 6), 2 * best]
        columns.append(np.log1p(square.sum()) / 3)
    return np.column_stack(np.broadcast_arrays(*columns))


def propagate_densely(params, adjacency, basis, statistics, head, relation):
    """Returns each entity's logit, mass and whether it has a vote. `adjacency` is [entity, relation, entity]."""
    params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), params)
    group_size = adjacency.sum(2)
    num_entities, num_relations = group_size.shape
    vectors = encode_relations(params["encoder"], statistics, group_size[head], relation)
    query = vectors[relation] @ params["encoder"]["query"]
    features = describe_entities(statistics, group_size, basis, head, relation)
    trie = {
        divmod(key, num_relations): (index + 1, statistics.rule_values[relation, index].astype(float))
        for index, key in enumerate(statistics.rule_keys[relation].tolist())
    }

    mass, state, nodes = np.eye(num_entities)[head], np.outer(np.eye(num_entities)[head], query), {head: 0}
    for hop in range(len(params["hops"]["update"])):
        layer = {name: weights[hop] for name, weights in params["hops"].items()}
        next_mass, gates, evidence = np.zeros(num_entities), np.zeros(num_entities), np.zeros((num_entities, 5))
        message, best = np.zeros_like(state), {}
        for source in np.flatnonzero(mass):
            extended_state = np.r_[state[source], 1]
            children = [trie.get((nodes.get(source), other), (None, np.zeros(4))) for other in range(num_relations)]
            logit = vectors @ layer["route_projection"] @ extended_state
            logit += [np.r_[3 * values, values.any()] @ layer["rule_route"] for _, values in children]
            logit += (vectors[relation] @ layer["crowding_projection"] - 0.5) * np.log(group_size[source].clip(1))
            logit, self_loop_weight = logit.clip(-15, 15), np.exp(layer["self_loop_route"] @ extended_state)
            mass_per_weight = mass[source] / (np.exp(logit) @ group_size[source] + self_loop_weight)
            next_mass[source] += mass_per_weight * self_loop_weight
            for other, target in np.argwhere(adjacency[source]):
                (child, values), edge_mass = children[other], mass_per_weight * np.exp(logit[other])
                next_mass[target] += edge_mass
                gates[target] += sigmoid(logit[other])
                message[target] += (
                    sigmoid(logit[other]) * state[source] * (vectors[other] @ layer["relation_projection"])
                )
                evidence[target] += [values[0] ** 2, values[1] ** 2 / group_size[source, other], *values[:3] ** 8]
                if values[3]:
                    best[target] = max(best.get(target, (0, 0)), (edge_mass * values[3], child))
        mass, nodes = next_mass, {entity: child for entity, (_, child) in best.items()}
        log_mass, sums = 0.2 * np.log(mass + 1e-20), evidence[:, :2]
        evidence = [np.log1p(1000 * sums) / 4, np.log1p(4 * sums), 3 * (evidence[:, 2:] + 1e-24) ** 0.125]
        inputs = np.column_stack([normalise_rms(message), state, features, log_mass, np.log1p(gates), *evidence])
        delta, update_gate = np.split(inputs @ layer["update"] + query @ layer["update_by_query"], 2, 1)
        state = (state + 2 * np.tanh(delta) * sigmoid(update_gate)) * (mass > 0)[:, None]

    readout, types = params["readout"], [pool_types(vectors @ params["encoder"]["types"], row) for row in group_size]
    votes = describe_votes(adjacency, sigmoid(vectors @ params["encoder"]["key"]), head, relation)
    hidden = np.column_stack([state, features, types, votes, log_mass]) @ readout["hidden"]
    hidden = np.maximum(hidden + query @ readout["hidden_by_query"], 0)
    return hidden @ (readout["output"] + 0.2 * query @ readout["output_by_query"]), mass, votes[:, ::6].any(1)
