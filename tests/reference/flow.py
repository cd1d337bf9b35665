"""Reference implementation of flow without budgets: float64 NumPy on a dense [entity, relation, entity] array."""

import jax
import numpy as np
from scipy.special import expit as sigmoid


class DenseFlow:
    def __init__(self, facts, num_entities, num_relations, params, basis):
        self.params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), params)
        self.basis = np.asarray(basis)
        self.adjacency = np.zeros((num_entities, 2 * num_relations, num_entities))
        for head, relation, tail in facts:
            self.adjacency[head, relation, tail] = self.adjacency[tail, relation + num_relations, head] = 1

    def propagate(self, head, relation):
        """Returns each entity's logit and mass, and for each hop the probabilities of the edges and the self-loops."""
        query = self.params["query"][relation]
        group_size = self.adjacency.sum(2)
        num_entities, num_relations = group_size.shape
        is_head = np.arange(num_entities) == head
        incoming_count = group_size[:, (relation + num_relations // 2) % num_relations]
        log_counts = [np.log1p(count) / 2 for count in (group_size.sum(1), incoming_count, group_size[:, relation])]
        profile = np.log1p(group_size) @ self.basis
        features = np.column_stack([profile, *log_counts, incoming_count > 0, is_head, np.ones(num_entities)])

        mass, state, hop_probabilities = is_head * 1.0, np.outer(is_head, query), []
        for hop in range(len(self.params["hops"]["route"])):
            layer = self._get_unfactored_layer(hop)
            logit = state @ layer["route"].T + layer["route_bias"][relation]
            logit[:, :-1] += (layer["crowding"][relation] - 0.5) * np.log(np.maximum(group_size, 1))
            logit = np.clip(logit, -15, 15)
            edge_weight = np.exp(logit[:, :-1, None]) * self.adjacency
            self_loop_weight = np.exp(logit[:, -1])
            total_weight = edge_weight.sum((1, 2)) + self_loop_weight
            edge_probability = edge_weight / total_weight[:, None, None]
            self_loop_probability = self_loop_weight / total_weight
            hop_probabilities.append((edge_probability, self_loop_probability))

            edge_gate = sigmoid(logit[:, :-1, None]) * self.adjacency * (mass > 0)[:, None, None]
            relation_vectors = layer["relation"] + (query @ layer["relation_by_query"]).reshape(num_relations, -1)
            message = np.einsum("sd,rd,srt->td", state, relation_vectors, edge_gate)
            message /= np.sqrt((message**2).mean(1, keepdims=True) + 0.01)
            mass = np.einsum("s,srt->t", mass, edge_probability) + mass * self_loop_probability
            log_mass = 0.2 * np.log(mass + 1e-20)
            inputs = np.column_stack([message, state, features, log_mass, np.log1p(edge_gate.sum((0, 1)))])
            delta, update_gate = np.split(inputs @ layer["update"] + query @ layer["update_by_query"], 2, 1)
            state = (state + 2 * np.tanh(delta) * sigmoid(update_gate)) * (mass > 0)[:, None]

        readout = self.params["readout"]
        hidden = np.column_stack([state, features, log_mass]) @ readout["hidden"] + query @ readout["hidden_by_query"]
        output_weights = readout["output"] + 0.2 * query @ readout["output_by_query"]
        return np.maximum(hidden, 0) @ output_weights, mass, hop_probabilities

    def enumerate_walks(self, entity, hop_probabilities):
        """Yields every walk's (relation, entity) steps without self-loops, its last entity and its probability."""
        if not hop_probabilities:
            yield (), entity, 1.0
            return
        (edge_probability, self_loop_probability), *later_probabilities = hop_probabilities
        for steps, last_entity, probability in self.enumerate_walks(entity, later_probabilities):
            yield steps, last_entity, probability * self_loop_probability[entity]
        for relation, target in np.argwhere(self.adjacency[entity]).tolist():
            for steps, last_entity, probability in self.enumerate_walks(target, later_probabilities):
                probability *= edge_probability[entity, relation, target]
                yield ((relation, target), *steps), last_entity, probability

    def _get_unfactored_layer(self, hop):
        layer = {name: weights[hop] for name, weights in self.params["hops"].items()}
        if "relation_factor" in layer:
            layer["route_bias"] = self.params["query"] @ layer["route_by_query"].T
            factors = (layer[f"{name}_factor"] for name in ("query", "relation", "output"))
            layer["relation_by_query"] = np.einsum("qk,rk,kd->qrd", *factors).reshape(len(layer["query_factor"]), -1)
        return layer
