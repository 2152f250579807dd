-- Internal: the built-in kinds, as PCRE2 patterns.
-- Each repeat is bounded or stops where the next attempt begins, which keeps a scan linear.

-- Not inside a word, unless that word ends an escape: \n, %3D or a terminal's colour.
local AFTER_ESCAPE = [=[(?<=\\[nrt]|%[[:xdigit:]]{2}|[\[;]\dm|[\[;]\d\dm|\[[mK])]=]
local EDGE = [=[(?:(?<![\w-])|]=] .. AFTER_ESCAPE .. ")"
local NUMBER_EDGE = [=[(?=\d)(?:(?<![[:alnum:]])(?<!\d\.)|]=] .. AFTER_ESCAPE .. ")"

local ALNUM, WORD, HEX, BASE64 = "[[:alnum:]]", [=[[\w-]]=], "[0-9a-f]", "[[:alnum:]+/]"
local END = "(?![[:alnum:]])"

local function run(class, least) return ("%s{%d,1000}+"):format(class, least) end

-- Each format is its prefixes, then what follows them. `edge` marks prefixes that words end in.
local KEYS = {
  age = { "AGE-SECRET-KEY-1", "[0-9A-Z]{58}" },
  anthropic = { "sk-ant-", run(WORD, 20) },
  atlassian = { "ATATT3", run([=[[\w=-]]=], 100) },
  aws = { "AKIA ASIA ABIA ACCA", "[0-9A-Z]{16}" .. END, edge = true },
  aws_secret = {
    "aws_secret_access_key AWS_SECRET_ACCESS_KEY SecretAccessKey",
    [[["' \t]{0,16}+[=:]["' \t]{0,16}+\K]] .. run(BASE64, 40),
  },
  azure_storage = { "AccountKey=", [[\K]] .. BASE64 .. "{86}==" },
  databricks = { "dapi", HEX .. "{32}" .. END, edge = true },
  digitalocean = { "dop_v1_ doo_v1_ dor_v1_", HEX .. "{64}" },
  docker = { "dckr_pat_ dckr_oat_", run(WORD, 27) },
  doppler = { "dp.pt. dp.st. dp.sa. dp.ct.", [[(?:[\w-]{2,35}+\.)?]] .. run(ALNUM, 40) },
  github = { "ghp_ gho_ ghu_ ghs_ ghr_", run(ALNUM, 36) },
  github_fine_grained = { "github_pat_", run([[\w]], 36) },
  gitlab = { "glpat- gldt- glrt- glptt- glcbt-", run(WORD, 20) .. [[(?:\.\w\w\.\w{9})?]] },
  google = { "AIza", run(WORD, 35), edge = true },
  google_client = { "GOCSPX-", run(WORD, 28) },
  google_oauth = { "ya29.", [[(?:\w\.)?]] .. WORD .. "{30,4096}+" },
  grafana = { "glsa_", ALNUM .. "{32}_" .. HEX .. "{8}" },
  groq = { "gsk_", run(ALNUM, 48), edge = true },
  hugging_face = { "hf_", run(ALNUM, 34), edge = true },
  jwt = { "eyJ", [[[\w-]{8,8192}+\.eyJ[\w-]{4,32768}+\.[\w-]{0,4096}+]], edge = true },
  langsmith = { "lsv2_pt_ lsv2_sk_", run([[\w]], 32) },
  linear = { "lin_api_", run(ALNUM, 40) },
  npm = { "npm_", run(ALNUM, 36) },
  openai = { "sk-", run(ALNUM, 32), edge = true },
  openai_scoped = { "sk-proj- sk-svcacct- sk-admin-", run(WORD, 20), edge = true },
  openrouter = { "sk-or-v1-", HEX .. "{64}" },
  postman = { "PMAK-", HEX .. "{24}-" .. HEX .. "{34}" },
  pypi = { "pypi-AgE", WORD .. "{50,4096}+" },
  rubygems = { "rubygems_", HEX .. "{48}" },
  sendgrid = { "SG.", WORD .. [[{22}\.]] .. WORD .. "{43}", edge = true },
  shopify = { "shpat_ shpca_ shppa_ shpss_", "[[:xdigit:]]{32}" },
  slack = { "xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", [[\d]] .. run(WORD, 10) },
  slack_webhook = { "hooks.slack.com/services/", [[\K]] .. run("[[:alnum:]/]", 30) },
  stripe = { "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", run(ALNUM, 24), edge = true },
  tailscale = { "tskey-", "[a-z]{3,8}-" .. run(WORD, 20) },
  vault = { "hvs. hvb. hvr.", run(WORD, 24), edge = true },
}

-- Lines of digits may have anything short between them: headers, line numbers, quotes, "\n".
-- Without its last line a block ends with its digits, so a header in source code hides nothing.
local PRIVATE_KEY = [=[(?x)
  -----BEGIN\ [A-Z0-9\ ]{0,24}PRIVATE\ KEY(?:\ BLOCK)?-----
  (?:
    (?> (?:(?!-----)[\s\S]){0,200}? [[:alnum:]+/\\]{32,}+ =*+ )++
    (?: (?:(?!-----)[\s\S]){0,200}+ (?&footer) | (?&stub) )?
  | [\s\\]*+ [[:alnum:]+/=] [[:alnum:]+/=\s\\]{0,16384}+ (?&footer)
  | (?&stub)
  )
  (?(DEFINE)
    (?<footer> -----END\ [A-Z0-9\ ]{0,24}PRIVATE\ KEY(?:\ BLOCK)?----- )
    (?<stub> \r?\n [\ \t]{0,64}+ [[:alnum:]+/=]{1,31}+ (?![^\r\n]) ) )
]=]

-- A block in base64, as Kubernetes keeps it: "-----BEGIN ", then "PRIVATE KEY" at any offset.
local ENCODED_START = "LS0tLS1CRUdJTi"
local ENCODED_KEY = ENCODED_START
  .. [=[(?x)
  [[:alnum:]]{0,32}? (?: UFJJVkFURSBLRV | BSSVZBVEUgS0VZ | QUklWQVRFIEtFW ) [[:alnum:]+/]++
  (?: (?<=[[:alnum:]+/]{60}) \r?\n [\ \t]{0,64}+ [[:alnum:]+/]++ =*+ (?![^\r\n]) )*+ =*+
]=]

-- The bytes above ASCII are those of two-byte letters: accented Latin, Greek, Cyrillic.
local EMAIL = [=[(?x)
  [\w\xC3-\xDF] (?<!\\[nrt]) [\w.+\xC3-\xDF\x80-\xBF-]{0,255}+ (*SKIP) (?:@|%40)
  (?: [[:alnum:]\xC3-\xDF\x80-\xBF-]{1,63}+ \. ){1,8} [[:alpha:]]{2,24}+
]=]

-- The callout is the scanner's Luhn check.
local CREDIT_CARD = NUMBER_EDGE
  .. [=[(?x)
  [2-6]\d{3}
  (?: \d{9,15} | ([\ -]) \d{4,6} \1 \d{4,5} (?:\1\d{1,4}){0,2} )
  (?![[:alnum:]]) (?C1)
]=]

local BYTE = [=[(?:25[0-5]|2[0-4]\d|[01]?\d?\d)]=]
local IPV4 = BYTE .. [[(?:\.]] .. BYTE .. [=[){3}(?![[:alnum:]]|\.\d)]=]

-- A short address needs a digit, or C++'s `Face::add` would be one.
local IPV6 = [=[(?x)
  (?=[[:xdigit:]]{0,4}+:) (?: (?<!\w) (?<![[:xdigit:]:]:) | ]=] .. AFTER_ESCAPE .. [=[ )
  (?: (?:(?&group):){6} (?: (?&four) | (?&group):(?&group) )
  | (?=[a-fA-F:]{0,39}+\d)
    (?: (?&group) (?::(?&group)){0,6} )? :: (?: (?:(?&group):){0,6} (?: (?&four) | (?&group) ) )?
  )
  (?!\w|:[[:xdigit:]:])
  (?(DEFINE) (?<group> [[:xdigit:]]{1,4}+ ) (?<four> ]=] .. IPV4 .. "))"

---@type table<string, sandbox.core.scanner.Rule[]>
local patterns = {
  api_key = {},
  private_key = {
    { pattern = PRIVATE_KEY, starts = { "-----BEGIN " }, least_at_cut = 40 },
    { pattern = ENCODED_KEY, starts = { ENCODED_START } },
  },
  email = { { pattern = EMAIL } },
  credit_card = { { pattern = CREDIT_CARD } },
  ip = { { pattern = NUMBER_EDGE .. IPV4 }, { pattern = IPV6 } },
}

for _, format in pairs(KEYS) do
  local starts, longest = {}, 0
  for prefix in format[1]:gmatch("%S+") do
    starts[#starts + 1], longest = prefix, math.max(longest, #prefix)
  end
  local prefixes = "(?:\\Q" .. table.concat(starts, "\\E|\\Q") .. "\\E)"
  local pattern = (format.edge and EDGE or "") .. prefixes .. format[2]
  table.insert(patterns.api_key, { pattern = pattern, starts = starts, least_at_cut = longest + 2 })
end

return patterns
