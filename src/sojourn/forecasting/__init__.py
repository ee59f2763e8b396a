"""From users and a model to the forecast: each user's future, and the measures summed over them."""
