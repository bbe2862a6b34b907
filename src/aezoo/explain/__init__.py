"""Why samples got their answers: what the explanations of all kinds of data share."""
