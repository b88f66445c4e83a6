# What work.py does, but for JSON: calls, hashes, strings and sorting.

use strict;
use warnings;

sub fibonacci {
    my ($n) = @_;
    return $n < 2 ? $n : fibonacci($n - 1) + fibonacci($n - 2);
}

sub tally {
    my ($seed) = @_;
    my %counts;
    $counts{ sprintf 'w%d', ($_ * 7919 + $seed) % 1009 } += $_ for 1 .. 5000;
    my $ranked = join ',', sort { $counts{$a} <=> $counts{$b} } keys %counts;
    return length $ranked =~ s/w//gr;
}

for (1 .. $ARGV[0]) {
    my $sum = 0;
    $sum += tally($_) for 1 .. 150;
    print fibonacci(26), " $sum\n";
}
