"""The optional learner, which sizes a job from what its siblings needed."""
