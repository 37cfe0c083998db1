"""Problems with checkable answers, and the marking of a model's outputs. `accuracy` and `lookahead` share them."""
