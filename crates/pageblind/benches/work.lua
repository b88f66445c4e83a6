-- What work.py does, but for JSON: calls, tables, strings and sorting.

local function fibonacci(n)
    return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2)
end

local function tally(seed)
    local counts, words = {}, {}
    for i = 1, 5000 do
        local word = string.format("w%d", (i * 7919 + seed) % 1009)
        counts[word] = (counts[word] or 0) + i
    end
    for word in pairs(counts) do
        words[#words + 1] = word
    end
    table.sort(words, function(a, b) return counts[a] < counts[b] end)
    return #table.concat(words, ","):gsub("w", "")
end

for _ = 1, tonumber(arg[1]) do
    local sum = 0
    for seed = 1, 150 do
        sum = sum + tally(seed)
    end
    print(fibonacci(31), sum)
end
