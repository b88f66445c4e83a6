import java.util.Random;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;

/** Two threads count words in order, and leave the collector their garbage. */
public class Tally {
    static int tally(long seed) {
        var random = new Random(seed);
        int sum = 0;
        for (int round = 0; round < 1000; round++) {
            var counts = new TreeMap<String, Integer>();
            for (int draw = 0; draw < 10000; draw++) {
                counts.merge(Integer.toString(random.nextInt(2000)), 1, Integer::sum);
            }
            sum += counts.firstEntry().getValue();
        }
        return sum;
    }

    public static void main(String[] arguments) {
        var other = CompletableFuture.supplyAsync(() -> tally(1));
        System.out.println(tally(2) + other.join());
    }
}
