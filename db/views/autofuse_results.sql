-- One row per workload, shape and device. The times are NULL until the shape is tuned.
SELECT
    shape.id AS shape_id,
    shape.workload_id,
    shape.name AS workload,
    workload.key AS workload_key,
    shape.label AS shape,
    device.name AS device,
    device.target AS target,
    best.time_us,
    best.default_us,
    best.copy_us,
    best.moved_bytes,
    best.default_us / NULLIF(best.time_us, 0) AS gain,
    best.copy_us / NULLIF(best.time_us, 0) AS copy_share,
    best.moved_bytes / NULLIF(best.time_us, 0) / 1000 AS gb_per_s,
    best.version AS compiler_version,
    best.updated_at AS tuned_at,
    (SELECT CAST(COALESCE(SUM(trials), 0) AS BIGINT) FROM af_searches WHERE shape_id = shape.id) AS trials,
    shape.misses,
    -- A miss stays open until the shape has a schedule and its last search ran to the end.
    shape.misses > 0 AND (
        best.shape_id IS NULL
        OR COALESCE((
            SELECT outcome IS NULL OR outcome IN ('interrupted', 'failed')
            FROM af_searches WHERE shape_id = shape.id ORDER BY id DESC LIMIT 1
        ), FALSE)
    ) AS missed
FROM af_shapes AS shape
JOIN af_workloads AS workload ON workload.id = shape.workload_id
JOIN af_devices AS device ON device.id = shape.device_id
LEFT JOIN af_schedules AS best ON best.shape_id = shape.id
