local function health(generation, ...)
  local conditions = {}
  for n, words in ipairs({ ... }) do
    conditions[n] = { type = words[1], status = words[2], reason = words[3] }
  end
  _G.obj = { metadata = { generation = 2 }, status = { observedGeneration = generation, conditions = conditions } }
  return dofile("deploy/argocd-health.lua").status
end

assert(health(-1) == "Progressing")
assert(health(1, { "Ready", "True" }) == "Progressing")
assert(health(2, { "Ready", "False" }, { "Reconciling", "True" }) == "Progressing")
assert(health(2, { "Ready", "False" }, { "Stalled", "True" }) == "Degraded")
assert(health(2, { "Ready", "True", "Suspended" }) == "Suspended")
assert(health(2, { "Ready", "True" }, { "WalShipping", "True" }) == "Healthy")
for reason, expected in pairs({
  Starting = "Progressing",
  NeedsBackup = "Progressing",
  Lagging = "Degraded",
  BacklogLimit = "Degraded",
  BucketUnreachable = "Degraded",
  AnyLaterReason = "Degraded",
}) do
  local ready, reconciling = { "Ready", "False", reason }, { "Reconciling", "True", reason }
  assert(health(2, ready, reconciling, { "WalShipping", "False", reason }) == expected, reason)
end
