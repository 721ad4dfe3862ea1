; Services move between hosts. A host holds one service, and only some hosts can reach each other.
(define (domain migration)
  (:requirements :strips :typing)
  (:types service host)
  (:predicates (on ?s - service ?h - host) (empty ?h - host) (linked ?from ?to - host))
  (:action move
    :parameters (?s - service ?from ?to - host)
    :precondition (and (on ?s ?from) (empty ?to) (linked ?from ?to))
    :effect (and (on ?s ?to) (empty ?from) (not (on ?s ?from)) (not (empty ?to)))))
