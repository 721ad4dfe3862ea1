goal: Refund a customer's order
inputs:
  email: {type: string}
  item: {type: string}
steps:
  - {id: customer, tool: find_customer, arguments: {email: "${inputs.email}"}}
  - {id: order, tool: find_order, arguments: {customer_id: "${customer.customer_id}", item: "${inputs.item}"}}
  - {id: refund, tool: refund, arguments: {order_id: "${order.order_id}", amount: "${order.amount}"}}
output: "${refund}"
