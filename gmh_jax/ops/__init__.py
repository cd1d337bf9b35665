"""Pure primitives. The execution profile selects their implementations, which agree up to rounding."""
