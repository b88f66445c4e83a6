// Two goroutines count and sort words, and leave the collector their garbage.
package main

import (
	"fmt"
	"math/rand"
	"sort"
	"strconv"
)

func tally(seed int64) (sum int) {
	random := rand.New(rand.NewSource(seed))
	for round := 0; round < 1000; round++ {
		counts := map[string]int{}
		for draw := 0; draw < 10000; draw++ {
			counts[strconv.Itoa(random.Intn(2000))]++
		}
		var words []string
		for word := range counts {
			words = append(words, word)
		}
		sort.Strings(words)
		sum += counts[words[0]]
	}
	return sum
}

func main() {
	sums := make(chan int)
	go func() { sums <- tally(1) }()
	go func() { sums <- tally(2) }()
	fmt.Println(<-sums + <-sums)
}
