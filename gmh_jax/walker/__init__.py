"""The reinforcement-learned walker: environment, policy, rollout, beam and loss. Pure JAX."""
