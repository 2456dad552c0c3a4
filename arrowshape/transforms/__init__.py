"""Plans, and the verbs, pipelines and expressions that make them."""
