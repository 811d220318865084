-- One row per fusion of a model. Join to autofuse_results on shape_id.
SELECT
    model.id AS model_id,
    model.name AS model,
    model.step_us,
    fusion.shape_id,
    fusion.calls,
    fusion.calls * best.time_us AS total_us
FROM af_fusions AS fusion
JOIN af_models AS model ON model.id = fusion.model_id
LEFT JOIN af_schedules AS best ON best.shape_id = fusion.shape_id
