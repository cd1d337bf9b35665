"""Output formats: text, diagrams, tables of facts and the HTML report."""
