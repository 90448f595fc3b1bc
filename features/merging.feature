Feature: Merging and resolving
  Edits to different lines are all kept. The strategy decides about edits to the same line.

  Background:
    Given a project whose file "list.txt" has the lines "one two three four five"
    And the plan
      """
      max_parallel = 1
      subplans.left.run = "sed 's/one/ONE/; s/three/three-left/' list.txt > t && mv t list.txt"
      subplans.right.run = "sed 's/five/FIVE/; s/three/three-right/' list.txt > t && mv t list.txt"
      """

  Scenario Outline: Strategies that choose say what they dropped
    When I type: eventplan run --apply --merge <strategy>
    Then "list.txt" has the lines "<result>"
    And it prints "Discarded by the merge"

    Examples:
      | strategy         | result                         |
      | sequential_apply | ONE two three-right four FIVE  |
      | last_wins        | one two three-right four FIVE  |

  Scenario Outline: Strategies that do not choose stop
    When I type: eventplan run --apply --merge <strategy>
    Then the exit code is 3
    And it prints "<state>"
    And it prints "right | three-right"
    And my files are as they were

    Examples:
      | strategy         | state                      |
      | git_three_way    | waiting on a conflict      |
      | fail_on_conflict | failed: MergeConflictError |

  Scenario Outline: I resolve a conflict, and the plan carries on
    When I type: eventplan run; eventplan resolve <how> && eventplan apply
    Then "list.txt" has the lines "<result>"

    Examples:
      | how          | result                             |
      | --take left  | ONE two three-left four FIVE       |
      | --take right | ONE two three-right four FIVE      |
      | --rerun      | ONE two three-right-left four FIVE |

  Scenario: The plan reruns what conflicts by itself
    When I type: eventplan run --apply --on-conflict rerun
    Then "list.txt" has the lines "ONE two three-right-left four FIVE"
    And subplan "right" is merged after 2 attempts
