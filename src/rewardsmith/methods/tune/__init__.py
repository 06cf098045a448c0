"""`rewardsmith tune`: a search that changes only the weights of the components of the user's reward."""
