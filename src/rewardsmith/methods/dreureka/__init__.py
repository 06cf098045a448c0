"""DrEureka (eureka-research/DrEureka). Adds `report.randomisations`, which retrains the winner on varied physics."""
