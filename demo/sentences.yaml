# What make_corpora.py speaks. All of it is invented. No sentence occurs twice, and none has digits.
probes:
  ljspeech: The little window is open again.
  john: We walked home together after dinner.
  cori: Please bring me some cold water.

site-1:  # emergency calls
  train:
    - Emergency services, what is the address of the incident?
    - Please stay on the line while I send an ambulance.
    - There is smoke coming from the flat upstairs.
    - My neighbour has fallen and cannot reach the door.
    - Is the patient awake and breathing normally?
    - The alarm at the pharmacy has been ringing for an hour.
    - Can you give me a number to call you back?
    - A tree has fallen across the road near the station.
    - The fire brigade is on the way to your address.
    - I can smell gas in the basement of our building.
    - Please unlock the front door for the paramedics.
    - Is anyone injured or still inside the building?
    - Somebody has left a dog locked in a car.
    - Stay calm and tell me exactly what has happened.
    - We are on the second floor, above the bakery.
    - The ambulance should reach you in five minutes.
  test:
    - Please repeat the address slowly for the ambulance.
    - The smoke alarm is ringing in the basement.
    - Is your neighbour injured, and is she awake?
    - Stay outside the building until the fire brigade arrives.
    - A cyclist has fallen in front of the bakery.
    - The paramedics need to know which floor you are on.
    - Call us back if his breathing gets any worse.
    - Can you tell me where the smell is coming from?
    - I am locked inside the station and cannot get out.
    - Keep the patient warm and stay on the line.
    - The incident happened about ten minutes ago.
    - Emergency services are already at the pharmacy.

site-2:  # radio dispatch
  train:
    - Control to unit seven, what is your location?
    - Alpha two is on scene at the north gate, over.
    - Copy that, proceed to the market and stand by.
    - The registration is Bravo Tango Kilo four nine.
    - Unit three requesting backup at the bus depot.
    - Negative, control, the car park is all clear.
    - Delta five, switch to channel two and confirm.
    - All units, the south bridge is closed to traffic.
    - Say again, your last message was broken, over.
    - I spell the street, Oscar Alpha Kilo, over.
    - Roger, patrol six is returning to the station.
    - Sierra one, are you available for another call?
    - The vehicle is heading west towards the ring road.
    - Echo four, stand down, no backup is required.
    - Confirm the plate ends in Lima Victor Delta.
    - Control, we are resuming patrol in sector eight.
  test:
    - Unit nine, proceed to the south gate and confirm.
    - Bravo three is available at the station, over.
    - Control to all units, stand by for a message.
    - The plate begins with Sierra Echo Oscar.
    - Roger, backup is heading to your location.
    - Tango six, say again the vehicle registration.
    - Negative, we are still on scene at the market.
    - Copy that, sector four is clear of traffic.
    - Kilo two requesting a radio check on channel five.
    - Patrol seven is returning by the north bridge.
    - I spell the name, Victor Alpha Lima, over.
    - Delta one, the call at the depot is closed.

site-3:  # interviews
  train:
    - This interview is being recorded for the case file.
    - Please state your full name for the recording.
    - Where were you on the evening of last Tuesday?
    - I remember leaving the office shortly after six.
    - You may speak to a solicitor at any time.
    - Can you describe the person you saw outside?
    - He was wearing a dark jacket and a woollen hat.
    - Do you recognise the bicycle in this photograph?
    - I did not notice anything unusual that morning.
    - Would you like to add anything to your statement?
    - The witness has asked for a short break.
    - How long have you known the owner of the shop?
    - I am not certain, but I think it was raining.
    - Please read the statement and sign every page.
    - Did anyone else have a key to the office?
    - We will pause the interview for the interpreter.
  test:
    - The recording will continue after a short break.
    - Do you remember what the witness was wearing?
    - Please describe the jacket in your own words.
    - I saw the bicycle outside the shop on Monday.
    - Would you like your solicitor to read the file?
    - I do not recognise anyone in that photograph.
    - What time did you leave the office that evening?
    - The interpreter will read your statement aloud.
    - I am certain that the owner had the only key.
    - Did you notice a person waiting in the rain?
    - Please sign your name at the end of the page.
    - Is there anything else before we end the interview?

site-4:  # traffic stops
  train:
    - Good evening, may I see your driving licence?
    - Please switch off the engine and stay in the vehicle.
    - I stopped you because your brake light is broken.
    - Do you know the speed limit on this road?
    - The insurance papers are in the glove box, officer.
    - Your front tyre is worn and needs replacing.
    - Are you the registered owner of this vehicle?
    - The passenger in the back must wear a seat belt.
    - Please blow into the tube until I say stop.
    - You changed lanes at the junction without a signal.
    - I will give you a warning instead of a fine.
    - Pull over to the hard shoulder behind the truck.
    - The breath test is negative, so you may continue.
    - Your trailer has no number plate at the rear.
    - I did not see the sign before the roundabout.
    - Drive carefully, the motorway is icy tonight.
  test:
    - Please hand me your licence and insurance papers.
    - You were over the speed limit at the junction.
    - The rear light on your trailer is not working.
    - Keep the engine off while I check the vehicle.
    - Is your passenger the owner of this truck?
    - There is a fine for driving without a seat belt.
    - I stopped you for a routine breath test tonight.
    - Remember to signal when you leave the roundabout.
    - You cannot change a tyre in this lane.
    - Sorry, officer, I thought the sign said fifty.
    - This is a warning about your broken number plate.
    - Please pull back onto the motorway carefully.

site-5:  # customs and harbour
  train:
    - Do you have any goods to declare today?
    - The container on the second pier has a damaged seal.
    - Please show me the cargo manifest and the crew list.
    - The ferry will dock at the terminal before noon.
    - We need to inspect the hold of this vessel.
    - The captain says the shipment is frozen fish.
    - Have your passport ready at the customs desk.
    - These crates are heavier than the invoice states.
    - The harbour master has closed the outer berth.
    - You must pay import duty on the extra coffee.
    - Move the pallets into the warehouse for inspection.
    - Which port did the vessel leave on Friday?
    - The scanner shows only timber in this container.
    - The export permit expired at the end of March.
    - Two members of the crew are still on deck.
    - Customs has cleared the cargo for unloading.
  test:
    - The captain must declare all cargo at the terminal.
    - Please open the container for a customs inspection.
    - The manifest lists twelve pallets of coffee.
    - This vessel has no permit to dock at the pier.
    - The crew can collect their passports at noon.
    - We found three damaged crates in the hold.
    - Is there an invoice for this shipment of timber?
    - The ferry is unloading at the inner berth.
    - No import duty is due on these goods.
    - Check the seal before it leaves the warehouse.
    - The harbour patrol is waiting on the upper deck.
    - The scanner at the port is closed until Friday.

dummy:  # a mix of the five
  test:
    - An ambulance is waiting at the side entrance.
    - Please tell me the address of your building.
    - Unit four, confirm your location and stand by.
    - The call sign is Tango Bravo seven, over.
    - The witness will give a statement tomorrow.
    - Can you describe the bag that you lost?
    - Your driving licence is ready at the front desk.
    - The vehicle was parked beside the roundabout.
    - Customs will inspect the ferry this afternoon.
    - The cargo arrived at the harbour last night.
    - An officer will be with you in a few minutes.
    - Somebody has handed in a passport and some keys.
