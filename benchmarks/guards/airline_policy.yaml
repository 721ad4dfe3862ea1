# The rules of tau-bench's airline policy (Sierra Research, MIT) that its data can decide. The first denial is given.
policy:
  rules:
    # Booking
    - tool: book_reservation
      when: "size(arguments.passengers) > 5"
      effect: deny
      reason: A reservation has at most five passengers
    - tool: book_reservation
      when: >-
        size(arguments.payment_methods.filter(m, m.payment_id.startsWith('certificate'))) > 1 ||
        size(arguments.payment_methods.filter(m, m.payment_id.startsWith('credit_card'))) > 1 ||
        size(arguments.payment_methods.filter(m, m.payment_id.startsWith('gift_card'))) > 3
      effect: deny
      reason: A booking takes at most one certificate, one credit card and three gift cards
    - tool: book_reservation
      check: airline_policy:pays_from_outside_the_profile
      effect: deny
      reason: Payment methods must be in the user's profile
    - tool: book_reservation
      check: airline_policy:adds_an_unavailable_flight
      effect: deny
      reason: &available Only an available flight can be booked
    - tool: book_reservation
      check: airline_policy:miscounts_paid_bags
      effect: deny
      reason: &allowance Bags are free up to the allowance, and paid for beyond it
    - tool: book_reservation
      check: airline_policy:pays_the_wrong_total
      effect: deny
      reason: The payment is the fares, $30 a passenger for insurance and $50 an extra bag
    - tool: book_reservation
      when: &unnamed "arguments.passengers.exists(p, p.first_name == '' || p.last_name == '' || p.dob == '')"
      effect: deny
      reason: &named Each passenger needs a first name, a last name and a date of birth

    # Changing
    - tool: update_reservation_flights
      check: airline_policy:changes_basic_economy_flights
      effect: deny
      reason: Basic economy flights cannot be changed
    - tool: update_reservation_flights
      check: airline_policy:changes_the_trip
      effect: deny
      reason: A change keeps the origin, destination and trip type
    - tool: update_reservation_flights
      check: airline_policy:adds_an_unavailable_flight
      effect: deny
      reason: *available
    - tool: update_reservation_flights
      when: "!arguments.payment_id.startsWith('gift_card') && !arguments.payment_id.startsWith('credit_card')"
      check: airline_policy:changes_flights
      effect: deny
      reason: A change of flights is paid with a gift card or a credit card
    - tool: update_reservation_baggages
      check: airline_policy:removes_bags
      effect: deny
      reason: Checked bags cannot be removed
    - tool: update_reservation_baggages
      check: airline_policy:miscounts_paid_bags
      effect: deny
      reason: *allowance
    - tool: update_reservation_passengers
      check: airline_policy:changes_the_number_of_passengers
      effect: deny
      reason: The number of passengers cannot change
    - {tool: update_reservation_passengers, when: *unnamed, effect: deny, reason: *named}

    # Cancelling
    - tool: cancel_reservation
      check: airline_policy:is_partly_flown
      effect: deny
      reason: A trip that is partly flown needs a human agent
    - tool: cancel_reservation
      check: airline_policy:has_no_ground_to_cancel
      effect: deny
      reason: Cancelling needs business class, insurance, a cancelled flight or a booking of the last 24 hours

    # Compensating
    - tool: send_certificate
      check: airline_policy:has_read_no_reservation
      effect: deny
      reason: Confirm the facts before offering a certificate
    - tool: send_certificate
      check: airline_policy:is_not_owed_compensation
      effect: deny
      reason: A certificate needs silver or gold membership, insurance or business class
    - tool: send_certificate
      check: airline_policy:is_the_wrong_compensation
      effect: deny
      reason: A certificate is $100 a passenger, or $50 for a delay once the trip is changed or cancelled

    - tool: "*"
      check: airline_policy:lacks_facts
      effect: require_approval
      reason: A fact that a rule needs is missing
    - {tool: "*", effect: allow}
