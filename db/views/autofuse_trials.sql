-- One row per trial. Join to autofuse_results on shape_id.
SELECT
    trial.id AS trial_id,
    run.shape_id,
    run.id AS search_id,
    run.started_at AS search_started_at,
    run.version AS compiler_version,
    trial.elapsed_s,
    trial.phase,
    trial.status,
    trial.time_us,
    trial.registers,
    trial.shared_bytes,
    trial.local_bytes,
    trial.choices,
    trial.error
FROM af_trials AS trial
JOIN af_searches AS run ON run.id = trial.search_id
