from aezoo.pipeline.stage import limited_draws as limited_draws
