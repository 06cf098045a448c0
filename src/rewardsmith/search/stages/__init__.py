"""The five stages of a round (generate, verify, train, evaluate, select), each a function from records to records."""
