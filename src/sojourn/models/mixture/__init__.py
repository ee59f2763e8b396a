"""The paper's family: each user follows a Markov chain of their own, drawn from a mixture."""
