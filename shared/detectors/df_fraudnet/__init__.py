"""DF-FraudNet: a chronic motive and an acute action, judged apart and fused last."""
