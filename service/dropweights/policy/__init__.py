"""When an answer is accepted: the risks that a certificate limits, and the rule that keeps them."""
