# Past search.rounds a stage's output is its plan, which needs no Python. It fails if there is work to do.
plan="outputs/settings/$2/$1.json"
grep -qs '^ "skipped": true' "$plan" && mkdir -p "outputs/rounds/$2/$1" && cp "$plan" "outputs/rounds/$2/$1/record.json"
