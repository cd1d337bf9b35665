"""A walker's readout from its definition: float64 NumPy, one end and one walk at a time."""

import jax
import numpy as np


def compute_corrected_scores(oracle, readout, head, relation):
    """Returns {entity: log-probability} for a query whose ends and walks all fit into the readout's input."""
    readout = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), readout)
    params, query = readout["network"], (head, relation, None)
    walks, log_probs = oracle.search_paths(query), oracle.score_entities(query)
    inverse = (relation + oracle.num_relations) % oracle.self_loop

    def apply_dense(name, *inputs):
        return np.hstack(inputs) @ params[name]["kernel"] + params[name]["bias"]

    def encode_walk(relations, probability, share):
        chain = params["start"][relation]
        for step in relations:
            chain = chain * (0.7 + params["factor"][step]) + params["shift"][step]
        features = (chain * (1 + params["gate"][relation]), np.log(probability) / 4, share, len(relations) / 2)
        return np.maximum(apply_dense("walk", *features) + params["walk_by_query"][relation], 0)

    logits = {}
    for entity, log_prob in log_probs.items():
        paths = [path for path in walks if path[-1][1] == entity]
        chains = [[step for step, _ in path if step != oracle.self_loop] for path in paths]
        shares = np.array([walks[path] for path in paths]) / np.exp(log_prob)
        vectors = np.array(list(map(encode_walk, chains, map(walks.get, paths), shares, strict=True)))
        link = min((step for step, neighbour in oracle.edges[head] if neighbour == entity), default=oracle.self_loop)
        answer_count = len(oracle.known_answers[entity, inverse])
        statistics = [np.log1p(len(oracle.edges[entity])), np.log1p(answer_count), answer_count > 0]
        statistics += [link != oracle.self_loop, shares @ list(map(len, chains))]
        scalars = np.r_[log_prob / 4, max(log_probs.values()) / 4, np.r_[statistics, np.log1p(len(paths))] / 2]
        hidden = apply_dense("end", np.log1p(vectors.sum(0)), shares @ vectors, scalars)
        hidden = np.maximum(hidden + params["end_by_query"][relation] + params["link"][link], 0)
        network_score = np.r_[hidden, scalars] @ (params["output"] + 0.3 * params["output_by_query"][relation])
        logits[entity] = np.r_[log_prob, network_score, statistics] @ readout["weights"][relation]
    normaliser = np.logaddexp.reduce(list(logits.values())) - np.logaddexp.reduce(list(log_probs.values()))
    return {entity: logit - normaliser for entity, logit in logits.items()}
