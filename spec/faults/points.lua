-- Which of the points 1 to `count` a sweep visits. The count is measured, and differs a little from
-- run to run. So this is reservoir sampling, in which a further point displaces at most one other.
-- docs/testing.md has the variables.
return function(count, sample)
  if os.getenv("FAULTS_AT") then return { tonumber(os.getenv("FAULTS_AT")) } end
  local wanted, points = tonumber(os.getenv("FAULTS") or sample) or count, {}
  math.randomseed(tonumber(os.getenv("FAULTS_SEED")) or 1)
  for point = 1, count do
    local place = point <= wanted and point or math.random(point)
    if place <= wanted then points[place] = point end
  end
  table.sort(points)
  return points
end
