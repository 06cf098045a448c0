"""Acts on stored policies. `actor.load_actor` gives the actor for a policy file of any kind."""
